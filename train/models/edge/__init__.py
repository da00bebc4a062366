"""The parts that the on-board model adds to the paper's."""
