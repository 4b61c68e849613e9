"""`fastood openood`: OpenOOD's protocol as a recipe, the checkpoints that it is run on, and the command."""
