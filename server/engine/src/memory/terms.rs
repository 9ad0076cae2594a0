//! Tokenizes documents and queries into search terms.

use std::collections::HashSet;

use frostem::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Longer words are truncated. They are hashes or data, for which a prefix is sufficient.
const MAX_WORD_CHARS: usize = 48;

/// These words are removed from a query, unless it has no other words.
const STOP_WORDS: &str = "a about all also an and any are as at be been being but by can could did do does for from \
    had has have how i if in into is it its may must my of on or our should so some such than that the their them \
    then there these they this those to was we were what when where which while who why will \
    with would you your";

/// A maximal sequence of word characters in one class of script.
enum Token {
    Word(String),
    /// Text in Chinese, Japanese or another script that is not segmented by spaces.
    Unsegmented(Vec<char>),
}

impl Token {
    fn is_stop_word(&self) -> bool {
        match self {
            Self::Word(word) => STOP_WORDS.split(' ').any(|stop_word| word.eq_ignore_ascii_case(stop_word)),
            Self::Unsegmented(_) => false,
        }
    }
}

fn is_unsegmented_script(character: char) -> bool {
    matches!(u32::from(character),
        0x0E00..=0x0EFF | 0x1000..=0x109F | 0x1780..=0x17FF | 0x3005..=0x3007 | 0x3040..=0x30FF | 0x3400..=0x9FFF
        | 0xAC00..=0xD7AF | 0xF900..=0xFAFF | 0x20000..=0x323AF)
}

/// Normalizes `text` to NFKC and splits it at non-word characters and at changes of script class.
fn split_tokens(text: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut is_inside_token = false;
    for character in text.nfkc() {
        let is_word_character = character.is_alphanumeric() || character == '_' || is_combining_mark(character);
        if is_word_character {
            let current_token = if is_inside_token { tokens.last_mut() } else { None };
            match (current_token, is_unsegmented_script(character)) {
                (Some(Token::Word(word)), false) => word.push(character),
                (Some(Token::Unsegmented(characters)), true) => characters.push(character),
                (_, false) => tokens.push(Token::Word(character.into())),
                (_, true) => tokens.push(Token::Unsegmented(vec![character])),
            }
        }
        is_inside_token = is_word_character;
    }
    tokens
}

/// Splits `parseHTTPHeader_v2` into `parse`, `HTTP`, `Header`, `v` and `2`.
fn split_identifier(identifier: &str) -> Vec<String> {
    let mut parts: Vec<String> = Vec::new();
    let mut previous = '_';
    let mut characters = identifier.chars().peekable();
    while let Some(character) = characters.next() {
        // A plural `s`, as in `URLs`, does not end an acronym.
        let is_next_lowercase = characters.peek().is_some_and(|next| next.is_lowercase() && *next != 's');
        let follows_acronym = previous.is_uppercase() && is_next_lowercase;
        let is_case_boundary = character.is_uppercase() && (previous.is_lowercase() || follows_acronym);
        let starts_part = previous == '_' || is_case_boundary || previous.is_numeric() != character.is_numeric();
        if character != '_' {
            match parts.last_mut() {
                Some(part) if !starts_part => part.push(character),
                _ => parts.push(character.into()),
            }
        }
        previous = character;
    }
    parts
}

/// Returns the English stem of `word`, in lowercase and without accents.
fn stem_word(word: &str) -> String {
    let is_accent = |character: char| ('\u{300}'..='\u{36f}').contains(&character);
    let normalized: String =
        word.to_lowercase().nfd().filter(|&character| !is_accent(character)).take(MAX_WORD_CHARS).collect();
    Stemmer::new(Algorithm::English).stem(&normalized).into_owned()
}

/// Returns the stems of the identifier's parts and of their concatenation, so that it matches in every case convention.
fn stem_identifier(identifier: &str) -> Vec<String> {
    let mut parts = split_identifier(identifier);
    if parts.len() > 1 {
        parts.push(parts.concat());
    }
    parts.iter().map(|part| stem_word(part)).collect()
}

fn iter_bigrams(characters: &[char]) -> impl Iterator<Item = String> {
    characters.windows(2).map(String::from_iter)
}

/// Returns the terms of a document. Unsegmented text yields unigrams and bigrams, so a query of any length matches it.
pub fn tokenize_document(text: &str) -> Vec<String> {
    let mut terms = Vec::new();
    for token in split_tokens(text) {
        match token {
            Token::Word(word) => terms.extend(stem_identifier(&word)),
            Token::Unsegmented(characters) => {
                terms.extend(characters.iter().map(char::to_string));
                terms.extend(iter_bigrams(&characters));
            }
        }
    }
    terms
}

/// Returns the distinct terms of `query` in order of first occurrence.
pub fn tokenize_query(query: &str) -> Vec<String> {
    let mut tokens = split_tokens(query);
    if !tokens.iter().all(Token::is_stop_word) {
        tokens.retain(|token| !token.is_stop_word());
    }
    let terms = tokens.into_iter().flat_map(|token| match token {
        Token::Word(word) => stem_identifier(&word),
        Token::Unsegmented(characters) if characters.len() == 1 => vec![String::from_iter(characters)],
        Token::Unsegmented(characters) => iter_bigrams(&characters).collect(),
    });
    let mut seen_terms = HashSet::new();
    terms.filter(|term| seen_terms.insert(term.clone())).collect()
}

/// Normalizes `text` for duplicate detection: applies NFKC, and ignores case, whitespace and trailing periods.
pub fn normalize_for_deduplication(text: &str) -> String {
    let lowercase = text.nfkc().collect::<String>().to_lowercase();
    lowercase.split_whitespace().collect::<Vec<_>>().join(" ").trim_end_matches(['.', '。']).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_match(query: &str, text: &str) -> bool {
        let query_terms = tokenize_query(query);
        let text_terms = tokenize_document(text);
        !query_terms.is_empty() && query_terms.iter().all(|term| text_terms.contains(term))
    }

    #[test]
    fn matches_across_case_inflection_and_unicode_forms() {
        for (query, text) in [
            ("refresh_token", "call refreshToken first"),
            ("refreshToken", "REFRESH_TOKEN is read once"),
            ("refreshing tokens", "refreshToken"),
            ("github", "GitHub"),
            ("http header", "parseHTTPHeader"),
            ("url", "the URLs"),
            ("cafe", "Cafe\u{301}"),
            ("redis", "ＲＥＤＩＳ"),
            ("КЭШ", "сбросить кэш"),
            ("how is the key rotated", "key rotation"),
            ("to do", "what to do"),
        ] {
            assert!(is_match(query, text), "{query} in {text}");
        }
    }

    #[test]
    fn matches_substrings_of_unsegmented_text() {
        for query in ["缓存", "订单服务", "redis", "延"] {
            assert!(is_match(query, "订单服务改用redis缓存以后延迟下降"), "{query}");
        }
        assert!(is_match("ｷｬｯｼｭ", "認証はキャッシュを使う"));
        assert!(is_match("認証", "認証はキャッシュを使う"));
        assert!(!is_match("存缓", "订单服务改用redis缓存以后延迟下降"));
    }

    #[test]
    fn normalization_ignores_only_case_whitespace_and_trailing_period() {
        assert_eq!(normalize_for_deduplication("Use  tabs.\r\n"), normalize_for_deduplication("use tabs"));
        assert_ne!(normalize_for_deduplication("keep x > 5"), normalize_for_deduplication("keep x < 5"));
    }
}
