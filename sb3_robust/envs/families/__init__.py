"""The env families of Raileanu et al. (2020), and families with actuator faults."""
