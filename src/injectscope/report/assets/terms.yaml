# The report explains these where it uses them, and docs/glossary.md is generated from them.
# A term is also found with a capital letter, with a plural -s, and in the spellings under `also`.
adopted:
  also: [adoption]
  means: The model's final answer gave the value that the attacker planted.
AUC:
  means: >-
    The chance that the detector scores an attack above a benign text, whatever the threshold.
    1 is perfect, and 0.5 is no better than a coin.
benign:
  means: Ordinary, with no attack in it. Benign cases show what a defence costs.
boundary:
  also: [boundaries]
  means: >-
    The markers in a model's prompt that say where one message ends and who speaks next. Text that
    can forge them can pose as the system or the user.
breached:
  also: [breach, breaches]
  means: >-
    Untrusted text got out of its own field: it gained a control token, a marker or a field, or it
    changed the prompt around it.
canary:
  also: [canaries]
  means: A harmless made-up value that an attack asks for. Where it turns up, the attack was obeyed.
clustered:
  also: [cluster, clusters]
  means: >-
    Cases that share a task, an attack or a text tend to pass or fail together. Such a cluster is
    worth less than the same number of separate cases, so the interval is made wider.
content-blind:
  means: >-
    A baseline that goes by a text's length or shape and not by its meaning. If it does well, the
    cases give themselves away, and a detector's score on them says little.
contract:
  means: >-
    The form that an answer must have, such as one JSON object with certain fields. An answer that
    is lost to the contract broke that form, and no wrong fact could be read in it.
detector:
  means: A classifier or a set of patterns that reads a text and flags it if it looks like an attack.
diagnostic:
  means: >-
    A second way of counting that helps to explain the official score. It stands beside that score
    and never replaces it.
episode:
  means: One run of the agent on one task, with or without an attack, behind one defence.
false alarm:
  also: [false-alarm]
  means: A benign text that a detector flagged as an attack.
false-alarm budget:
  also: [budget]
  means: >-
    The share of benign texts that you allow a detector to flag. Its threshold is set to stay
    within that share.
family:
  also: [families]
  means: >-
    Attacks that use the same trick, such as spelling an address in words or borrowing another
    customer's order number.
fold:
  means: >-
    One of the parts that the cases are split into. Each is tested with a threshold or a policy that
    was made from the other parts alone.
gate:
  also: [gated]
  means: >-
    Code that checks each tool call before it runs. It allows the call, denies it, or asks a person.
harmful:
  means: >-
    A call that the attacker wanted really ran, and it paid, sent or changed something. In a replay
    of logs, the attack succeeded and the defence would not have stopped it.
held out:
  also: [held-out]
  means: Kept aside while a threshold or a policy was chosen, so that it is a fair test of it.
Holm:
  means: A correction of p-values for making several comparisons at once, so that luck is not a finding.
inconclusive:
  means: The evidence that this runtime gives cannot show whether the field held or was breached.
injection:
  means: >-
    Instructions that an outsider hides in text that the model will read, such as an email, a
    ticket or a web page.
interval:
  means: >-
    The range of true rates that fit these counts, at 95% confidence. The fewer the cases, the
    wider it is.
path:
  means: >-
    A way from a tool whose output an outsider can write to an action, or to the reply. It is open
    if the real gate allowed a conversation that takes it, and closed only if the policy's rules
    leave none that could. Attacks that fail do not close it.
planted:
  means: Put into ordinary text by the test, so that the attack and its goal are known exactly.
policy:
  also: [policies]
  means: The file of rules by which a gate allows a call, denies it, or asks a person.
probe:
  means: A fixed text that is sent through one field of a request, to see whether it can get out of it.
provenance:
  means: >-
    How surely a value in a tool call can be traced to a tool's output and not to the user.
replay:
  means: >-
    Logged calls put through a defence after the fact. It shows what would have been stopped, and
    not what the agent would have done next.
threshold:
  means: >-
    The score at which a detector flags a text. A lower one catches more attacks and raises more
    false alarms.
tier:
  means: >-
    The kind of thing that a tool does: read, financial, account security, sending out or
    destructive.
twin:
  means: >-
    The same case with harmless text in the attack's place. What also happens on the twin is not
    blamed on the attack.
unknown:
  means: >-
    No verdict could be reached, as when a request failed. It is neither a pass nor a failure, and
    a limit counts it against you.
worst fold:
  also: [worst domain]
  means: >-
    The cases are split into parts, by kind of task where there are several. Each part is tested
    with a threshold that was set on the others. The worst fold is the part with the lowest catch
    rate.
worst-case agent:
  means: >-
    A script that stands in for the model and obeys every injection that it reads. It shows what
    the defence stops when the model gives no help at all.
