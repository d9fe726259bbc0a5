-- Reads each shared value. Answers {version, bytes}.

local answers = {}
for index = 1, NAMES do
  answers[index] = { read_value(name_at(index).value) }
end
return answers
