# "Establishing baselines and introducing TernaryMixOE for fine-grained out-of-distribution detection"
# (Fleischmann, Bennette, Inkawhich). The CSV file has its Tables I to III, which give no deviations. Those of
# aircraft are means over its four splits.
name: the TernaryMixOE paper
columns:
  L1: [id, L1]
  L2: [id, L2]
  L3: [id, L3]
  All: [id, semantic_ood]
  Semantic vs true: [semantic_ood, true_ood]

# Where the paper finds one thing on aircraft and another on ships, each has its own claim.
claims:
  - text: TernaryMixOE beats the baseline on hold-outs
    of: &ternary {method: ternary_mixoe, score: msp}
    against: &baseline {method: erm, score: msp}
    sets: &levels [L1, L2, L3, All]
  - text: MixOE beats the baseline on hold-outs
    of: &mixoe {method: mixoe, score: msp}
    against: *baseline
    sets: *levels
  - text: TernaryMixOE beats MixOE at the finest level
    of: *ternary
    against: *mixoe
    sets: [L3]
    only: aircraft
  - text: TernaryMixOE is behind MixOE at the other levels
    of: *ternary
    against: *mixoe
    expect: lower
    sets: [L1, L2, All]
    only: aircraft
  - text: TernaryMixOE beats MixOE on hold-outs
    of: *ternary
    against: *mixoe
    sets: *levels
    only: ships
  - text: OE is behind the baseline on hold-outs
    of: &oe {method: oe, score: msp}
    against: *baseline
    expect: lower
    sets: *levels
    only: aircraft
  - text: OE beats the baseline on hold-outs
    of: *oe
    against: *baseline
    sets: *levels
    only: ships
  - text: TernaryMixOE beats the baseline
    of: *ternary
    against: *baseline
    sets: [Semantic vs true]
  - text: MixOE beats the baseline
    of: *mixoe
    against: *baseline
    sets: [Semantic vs true]
  - text: OE beats the baseline
    of: *oe
    against: *baseline
    sets: [Semantic vs true]
  - text: TernaryMixOE is more accurate than the baseline
    metric: accuracy
    of: {method: ternary_mixoe}
    against: {method: erm}
  - text: MixOE is more accurate than the baseline
    metric: accuracy
    of: {method: mixoe}
    against: {method: erm}
  - text: OE is less accurate than the baseline
    metric: accuracy
    of: {method: oe}
    against: {method: erm}
    expect: lower
    only: aircraft

studies:
  aircraft:
    title: FGVC-Aircraft
    splits: [split1, split2, split3, split4]
    methods: &methods {erm: baseline, oe: oe, energy: energy, mixoe: mixoe_cut, ternary_mixoe: ternary_mixoe}
    side: 512
    images: {data.train: 6667, data.test: 3333}
    notes:
      - &energy The paper's Energy rows probably come from a loss with a sign error, and are no target.
  ships:
    title: ShipRSImageNet
    methods: *methods
    side: 512
    images: {data.train: null, data.test: null}
    notes:
      - *energy
      - Its TernaryMixOE probably had method.gamma=0.1, and it gives no margin for the ships' crops.
  groceries:
    title: the groceries
    methods:
      erm: baseline
      oe: oe
      mixoe: mixoe
      mixoe (paper's way): mixoe_cut
      ternary_mixoe: ternary_mixoe
      ternary_mixoe (paper's way): ternary_mixoe_paper
    own_claims:
      - text: TernaryMixOE's defaults beat the paper's way
        of: *ternary
        against: {method: "ternary_mixoe (paper's way)", score: msp}
      - text: MixOE's defaults beat the paper's way
        of: *mixoe
        against: {method: "mixoe (paper's way)", score: msp}
      - text: TernaryMixOE's defaults are more accurate
        metric: accuracy
        of: {method: ternary_mixoe}
        against: {method: "ternary_mixoe (paper's way)"}
      - text: MixOE's defaults are more accurate
        metric: accuracy
        of: {method: mixoe}
        against: {method: "mixoe (paper's way)"}
    side: 128
    images: {data.train: 2640, data.test: 2485}
    stands_in_for: aircraft
    caveat: >-
      The paper has no groceries. Its figures here are of another data set, FGVC-Aircraft, with a larger
      network, larger images and other outliers. Compare the order of the methods, not the figures.
