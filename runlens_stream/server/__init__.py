"""uvicorn and its protocols."""
