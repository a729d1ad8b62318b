# For Coat's train.txt as the log and its test.txt as random traffic, of which a tenth chooses and the rest tests.
filter: {min_rating: 4}
split: {kind: files, test_files: none, validation_files: none}
traffic: {negatives: true, split_by: row, test_share: 0.9}
shards: {at_least: 1}
model: {backbone: mf, method: feedback_dr, width: 10, negatives: 16}
train: {evidence: random, guard: null, epochs: 30, patience: 30, batch_size: 256, learning_rate: 0.01, weight_decay: 0.003}
evaluate: {ks: [5]}
