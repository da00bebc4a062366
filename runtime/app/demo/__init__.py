"""The demo: a virtual camera, and a photo to point it at."""
