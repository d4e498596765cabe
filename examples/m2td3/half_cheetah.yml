# The set "HalfCheetah 2" of M2TD3 (Tanabe et al., 2022): a friction from 0.1 to 4, and a torso mass from 0.1 to 7.
version: 1
parameters:
  friction: {range: [0.1, 4.0], operation: set}
  # The nominal mass is 6.25 kg. Like M2TD3's edit, add leaves the inertia unchanged.
  "mass:torso": {range: [-6.15, 0.75], operation: add}
