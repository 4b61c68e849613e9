# "Intra-Class Mixup for Out-of-Distribution Detection" (Ravikumar, Kodge, Garg, Roy).
# The CSV file has its Tables 1, 2 and 5 to 13. It has no figures of cos alone by set.
name: the intra-class mixup paper
notes:
  - >-
    Published figures are the mean ± the standard deviation over five seeds of a ResNet-18. The paper's means
    are over seven sets: CIFAR-10 is never among them, nor CIFAR-100 when CIFAR-10 is known. The published
    mean here is over the same sets as ours.
  - The paper does not give its epochs, batch size, augmentation, noise or ODIN settings; ours are choices.
  - >-
    Its odin+cos is no target: with ODIN's usual temperature, the sum that it describes ranks as cos alone does,
    and its own figures for the two differ by up to seven points.
  - >-
    On CIFAR-10 its means put inter-class mixup behind ERM with odin and energy, but on noise
    its own figures do not.

claims:
  - text: Intra-class mixup beats ERM in angular separability
    metric: separability
    sets: [mean over sets]
    of: {method: intra_mixup}
    against: {method: erm}
  - text: Intra-class mixup beats ERM with msp
    of: {method: intra_mixup, score: msp}
    against: {method: erm, score: msp}
  - text: Intra-class mixup beats ERM with odin
    of: {method: intra_mixup, score: odin}
    against: {method: erm, score: odin}
  - text: Intra-class mixup beats ERM with energy
    of: {method: intra_mixup, score: energy}
    against: {method: erm, score: energy}
  - text: The cosine helps msp after intra-class mixup
    of: {method: intra_mixup, score: msp+cos}
    against: {method: intra_mixup, score: msp}
  - text: The cosine helps energy after intra-class mixup
    of: {method: intra_mixup, score: energy+cos}
    against: {method: intra_mixup, score: energy}
  - text: Inter-class mixup is behind ERM with odin
    of: {method: inter_mixup, score: odin}
    against: {method: erm, score: odin}
    expect: lower
  - text: Inter-class mixup is behind ERM with energy
    of: {method: inter_mixup, score: energy}
    against: {method: erm, score: energy}
    expect: lower
  - text: Intra-class mixup is more accurate than ERM
    metric: accuracy
    of: {method: intra_mixup}
    against: {method: erm}
  - text: Inter-class mixup is more accurate than ERM
    metric: accuracy
    of: {method: inter_mixup}
    against: {method: erm}

studies:
  cifar10: &cifar10
    title: CIFAR-10
    methods: {erm: erm, inter_mixup: inter_mixup, intra_mixup: intra_mixup}
    side: 32
    images: {data.train: 50000, data.test: 10000, data.ood.cifar100: 10000, data.ood.tinyimagenet: 10000}
    apart: [cifar100]
    unused: [svhn, places365, textures, lsun]  # As a study to try first, it does without the large downloads.
  cifar100: &others
    <<: *cifar10
    title: CIFAR-100
    apart: [cifar10]
    unused: [cifar10]
  svhn:
    <<: *others
    title: SVHN
    images: {data.train: 73257, data.test: 26032, data.ood.cifar100: 10000, data.ood.tinyimagenet: 10000}
  tinyimagenet:
    <<: *others
    title: TinyImageNet
    images: {data.train: 100000, data.test: 10000, data.ood.cifar100: 10000}
  cifar10-fast:
    <<: *cifar10
    seeds: 3
    unused: []
    stands_in_for: cifar10
    caveat: >-
      This study has the paper's data and methods, but a smaller network than its ResNet-18, and another
      optimiser.
