"""An evaluation's figures, as pages and plots."""
