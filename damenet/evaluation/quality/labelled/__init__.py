"""Pictures with boxes, as a detector sees them."""
