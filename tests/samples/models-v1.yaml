version: 1
tiers:
  high: openai/gpt-4.1
  standard: openai/gpt-4.1-mini
  low:
    model: llama-3.2-3b
    base_url: http://127.0.0.1:8080/v1
    api_key_env: LOCAL_LLM_KEY
routing:
  amd: low
  translate: {tier: standard, floor: low}
budget:
  daily_tokens: 2000000
  hard_stop_ratio: 0.95
  timezone: Europe/Paris
