"""The engine: every decision of a run, made by generators that touch nothing.

`loop.converse` and `loop.force` yield effects (`_values/effects.py`) and events. A driver performs
each effect and sends back what came of it. The generators keep their state in a `Run`, which is a
truthful transcript at every instant, so a driver may stop stepping at any point.
"""
