# `make docs` builds this with Zensical.
site_name: fastood
use_directory_urls: false  # So that site/index.html opens from the disk.
extra_css: [site.css]
theme:
  features: [navigation.sections, content.code.copy]
  font: false
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
nav:
  - Start: [index.md, install.md, concepts.md, tutorial.md]
  - Data: [converting.md, loader.md, datasets.md]
  - Training: [recipes.md, methods.md, runs.md, extending.md]
  - Evaluating: [scores.md, studies.md, importing.md, openood.md]
  - Detectors: [detector.md, upkeep.md]
  - Reference:
      - reference/commands.md
      - reference/keys.md
      - reference/methods.md
      - reference/scores.md
      - reference/python.md
  - Details: [splits.md, images.md, metrics.md, formats.md]
  - The project: [performance.md, results.md, architecture.md]
