"""The look that all figures share, and the stacked bar that a `Report` shows itself as."""
