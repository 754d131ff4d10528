"""The default store: one events.jsonl a run, with a rebuildable index beside them."""
