-- Reads each shared value. Answers {version, bytes}.

local answers = {}
for index = 1, NAMES do
  answers[index] = { read_value(KEYS[VALUE + index]) }
end
return answers
