"""What long work needs from its process: progress bars, limits, threads and signals."""
