"""What every other folder builds on: errors, limits, files, frames and predictions."""
