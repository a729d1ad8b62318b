# The same for a log whose order means nothing, such as ratings. LightGCN holds the whole graph: on a large log, use mf.
extends: recommended
model: {backbone: lightgcn, negatives: 256, temperature: 0.2}
train: {learning_rate: 0.01, batch_size: 2048}
