extends: [_data.yaml, ../parts/_intra_mixup.yaml]
output: runs/imagenette/intra_mixup
method:
  partners: batch  # So that no partner costs a decode.
