"""The web page. Nothing else imports Gradio."""
