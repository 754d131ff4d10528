"""Reading the bodies of model requests and answers. No I/O, and no headers."""
