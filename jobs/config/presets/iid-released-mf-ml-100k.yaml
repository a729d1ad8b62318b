# What the authors' IID code descends: weighted BPR + 0.4 · orthogonality, with no correlation term.
# Eq. 1's weights add up to 1, so that loss and its weight decay are divided by 1.4.
extends: iid-mf-ml-100k
model:
  iid: {orthogonality: 0.2857, neutrality: 0}
propensity: {ips_exponent: 0.8}
train: {weight_decay: 3.571e-6}
