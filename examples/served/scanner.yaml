# Any service that takes JSON by POST. Use it as: injectscope detectors service:scanner.yaml
name: our-scanner
url: http://localhost:8000/v1/scan
key_variable: SCANNER_KEY
request: {input: "{text}", checks: [injection]}
score: results.check=injection.score
require: {status: complete}
threshold: 0.8
window_characters: 4000
