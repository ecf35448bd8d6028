"""Images, label formats and generated scenes."""
