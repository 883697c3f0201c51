"""The primal step: one exponential-cone program over L_E, tangent to F at the last point.

`engine` runs the programs. For each free energy, a `term` joins a `side_model` of each side into a
`surrogate` on a `working_set`, and from the solution makes the term of the next program.
"""
