"""The benchmark's factors, tasks, degradations and metrics, in NumPy and OpenCV."""
