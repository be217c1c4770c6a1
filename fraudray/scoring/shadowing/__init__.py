"""`--shadow`: a challenger that scores beside the served model, and whose failure costs nothing."""
