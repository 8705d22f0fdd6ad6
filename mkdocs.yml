# Build the manual with scripts/docs.
site_name: meterlake
site_description: An open lakehouse for meter data
site_dir: build/manual
dev_addr: 127.0.0.1:8001
use_directory_urls: false
hooks: [scripts/manual_hooks.py]

theme:
  name: material
  font: false # the site loads nothing from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

plugins:
  - search:
      # Chinese has no spaces, so each of its characters counts as a word.
      separator: '[\s\-,:;!=\[\]()"/，。：；、（）]+|\.(?!\d)|(?=[\u4e00-\u9fff])'

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub makes, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start here: index.md
  - Tutorial:
      - In English: tutorial.md
      - 中文教程: tutorial.zh.md
  - How to:
      - how-to/load-every-month.md
      - how-to/bill-a-month.md
      - how-to/mend-a-meter.md
      - how-to/add-a-model.md
      - how-to/connect-a-bi-tool.md
      - how-to/deploy.md
      - how-to/recover.md
  - Reference:
      - Lists:
          - reference/commands.md
          - reference/settings.md
          - reference/tables.md
          - reference/checks.md
          - glossary.md
      - Taking data in: [project.md, intake.md, utility-formats.md, sources.md, service.md, streams.md, submissions.md]
      - From readings to figures: [registers.md, intervals.md, units.md, grids.md, checks.md]
      - Accounts and bills: [accounting.md, tariffs.md, billing.md, hand-readings.md, invoices.md]
      - Using the figures: [report.md, acting.md, baselines.md, analytics.md, models.md, try-a-change.md, python.md, other-tools.md, platform.md]
      - Running it: [dagster.md, deploying.md, operating.md]
  - Internals:
      - architecture.md
      - performance.md
      - specifications.md
      - contributing.md
      - CHANGELOG.md
