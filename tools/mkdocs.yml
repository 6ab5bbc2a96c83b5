# build_site.py gathers the pages, and adds `nav`.
site_name: Brim
docs_dir: pages
use_directory_urls: false
not_in_nav: |
  /examples/
  /*.h.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false  # so that the site asks no other host for anything
  features: [content.code.copy, navigation.footer, navigation.prune, navigation.tabs, search.highlight]
extra_css: [site.css]
plugins:
  - search:
      separator: '[\s\-,:;!=\[\](){}<>"`/*&.]+'
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
