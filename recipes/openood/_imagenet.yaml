extends: _training.yaml
data:
  val_ood: {openimage_o: val_openimage_o.beton}
  ood:
    ssb_hard: test_ssb_hard.beton
    ninco: test_ninco.beton
    inaturalist: test_inaturalist.beton
    textures: test_textures.beton
    openimage_o: test_openimage_o.beton
  ood_groups:
    nearood: [ssb_hard, ninco]
    farood: [inaturalist, textures, openimage_o]
  resize: 256
  augment: {crop: 224, resized_crop: true}
optim:
  batch_size: 256
