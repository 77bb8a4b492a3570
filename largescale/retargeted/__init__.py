"""The retargeted family, LSR to SSGLReLSR. With all rows Z and the labelled rows X, the fullest minimises

    ‖XW + b − T‖² + α‖W‖² + g·Σᵢⱼ‖Wᵀzᵢ − Wᵀzⱼ‖²Sᵢⱼ + r·‖Zᵀ − ZᵀS‖²

over the weights W (`w_step`), the targets T (`t_step`) and the graph S (`s_step`). SSGReLSR fixes S, and the
others have none. `cross_validation` chooses α and g, and `graph_kernel` makes the features of kernel="graph".
`passes` and `graph_passes` feed the steps from data that need not fit in memory.
"""
