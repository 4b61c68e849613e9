"""What a folder of images shows as a whole, beside a run's known images: new kinds, and shifts."""
