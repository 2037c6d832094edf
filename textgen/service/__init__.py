"""What many browsers share: identities, stored work, loaded models, the queue and the limits."""
