"""Where events are kept. `base` is the interface that everything above is written against."""
