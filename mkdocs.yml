site_name: tinytrt
site_description: A small, fast tensor compiler for CUDA and the CPU
use_directory_urls: false # so that the site also opens from a disk
strict: true
validation:
  omitted_files: warn
  anchors: warn
hooks: [docs/site_hooks.py]
exclude_docs: |
  /*.py
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - index.md
  - Guide:
      - compiling.md
      - control.md
      - modules.md
      - Importing models: [pytorch.md, torch-compile.md, onnx.md, published.md, stablehlo.md]
      - numerics.md
      - debugging.md
      - deploying.md
      - cli.md
      - migrating.md
      - examples.md
  - Reference:
      - api.md
      - guarantees.md
      - benchmarks.md
  - Inside:
      - architecture.md
      - ir.md
      - cpu.md
      - cuda.md
