"""What is read off a posterior: labels, sets, novelty, suggestions, diagnostics and streams."""
