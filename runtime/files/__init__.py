"""After the flight: restore the clips and photos of a camera card, and lose nothing else."""
