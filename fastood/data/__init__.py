"""Splits, and the plan that turns them into batches."""
