title: Support agent
detectors:
  detectors: [py:../detectors/my_detector.py:AddressesTheAssistant]
  corpus: ../detectors/traffic.csv
audit:
  paths: [example:quota-errors]
  limits:
    max_failed_requests: 0.05
limits:
  min_caught: 0.5
  max_false_alarms: 0.05
