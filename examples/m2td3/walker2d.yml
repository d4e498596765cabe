# The set "Walker2d 2" of M2TD3 (Tanabe et al., 2022): a floor friction from 0.1 to 4, and a torso mass from 0.1 to 5.
version: 1
parameters:
  # A contact has the larger coefficient of its two geoms. Those of the feet in Walker2d-v2 are 0.9 and 1.9. This range
  # also takes the left foot below 1.9, which M2TD3's does not.
  friction: {range: [0.9, 4.0], operation: set}
  # The nominal mass is 3.665 kg. Like M2TD3's edit, add leaves the inertia unchanged.
  "mass:torso": {range: [-3.565, 1.335], operation: add}
