"""Tables, image folders and model files. Private: no mathematics lives here."""
