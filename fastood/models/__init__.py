"""Networks, their files, and their pass over a batch."""
