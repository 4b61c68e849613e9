"""`fastood.Loader`: the trainer's batches, for a loop of the user's own."""
