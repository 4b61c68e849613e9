"""The run folder and its versions, and what a new run starts from."""
