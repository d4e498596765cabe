"""The perturbation config, which states what is uncertain about one robot, in physical units."""
