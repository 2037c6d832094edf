"""The example notebook, in a real kernel."""

from pathlib import Path

import nbclient
import nbformat

NOTEBOOK = Path(__file__).parent.parent / "examples" / "lab.ipynb"


def test_the_notebook_is_stored_bare_and_runs_to_an_open_page(tmp_path, monkeypatch):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    monkeypatch.setenv("LAB_SECONDS", "1")
    closing = "import httpx; print(httpx.get(page.url + 'config').status_code); page.close()"
    notebook.cells.append(nbformat.v4.new_code_cell(closing))
    nbclient.NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()

    _, training, _, _, inside, hook, race, page, closed = (
        str(cell.outputs) for cell in notebook.cells if cell.cell_type == "code"
    )
    assert all("plotly" in output for output in (training, inside, race)) and "valid_perplexity" in training
    assert "gate shut" in hook and "leaky" in race and "<iframe" in page and "200" in closed
