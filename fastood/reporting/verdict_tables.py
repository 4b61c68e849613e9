from fastood.reporting.summary import print_detector, print_metrics, print_predictions

__all__ = ["print_detector", "print_metrics", "print_predictions"]
