"""Making graphs by calling ops.

A builder is a thin face (`frontend`) over an `Emitter`, which names what a call makes in a
`Namespace` and gathers it in a `Transaction`. Each op is a function of an emitter (`op_methods`).
"""
