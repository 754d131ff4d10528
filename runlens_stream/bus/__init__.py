"""Publishing events, and handing them to observers and subscribers."""
