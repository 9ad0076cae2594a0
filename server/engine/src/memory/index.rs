//! An inverted index that ranks documents by BM25.
//!
//! Each document belongs to a partition, and a query has a mask of the partitions that its caller may read. All
//! statistics are computed from those partitions only, so a score leaks nothing about the others.

use std::collections::BTreeMap;
use std::ops::Bound;

/// The term frequency saturation parameter.
const BM25_K1: f32 = 1.2;
/// The document length normalization parameter.
const BM25_B: f32 = 0.75;
const MIN_PREFIX_CHARS: usize = 3;
/// The partition of removed documents, which no mask includes.
const REMOVED_PARTITION: u32 = u32::MAX;

/// A document's id. Ids are assigned sequentially from 0 and never reused.
pub type DocumentId = u32;

#[derive(Clone, Copy)]
struct Document {
    partition: u32,
    /// The number of terms, including repetitions.
    length: u32,
}

/// A document id and a term frequency, packed into four bytes because postings dominate the index's memory use.
#[derive(Clone, Copy)]
struct Posting(u32);

impl Posting {
    const FREQUENCY_BITS: u32 = 5;
    /// Frequencies are capped at this value, above which the BM25 score barely increases.
    const MAX_FREQUENCY: u32 = (1 << Self::FREQUENCY_BITS) - 1;

    fn new(document_id: DocumentId, term_frequency: usize) -> Self {
        Self(document_id << Self::FREQUENCY_BITS | (term_frequency as u32).min(Self::MAX_FREQUENCY))
    }

    fn get_document_id(self) -> DocumentId {
        self.0 >> Self::FREQUENCY_BITS
    }

    fn get_term_frequency(self) -> u32 {
        self.0 & Self::MAX_FREQUENCY
    }
}

#[derive(Default)]
struct PartitionStats {
    document_count: u64,
    total_length: u64,
}

/// A readable document that contains a term.
struct TermMatch {
    document_id: DocumentId,
    term_frequency: f32,
    document_length: f32,
}

#[derive(Default)]
pub struct Index {
    /// The postings of each term, sorted by document id.
    postings: BTreeMap<Box<str>, Vec<Posting>>,
    documents: Vec<Document>,
    partition_stats: BTreeMap<u32, PartitionStats>,
}

/// One flag for each partition, which is true if the caller may read it.
pub struct PartitionMask(pub Vec<bool>);

impl PartitionMask {
    pub fn has_partition(&self, partition: u32) -> bool {
        self.0.get(partition as usize).is_some_and(|is_readable| *is_readable)
    }
}

impl Index {
    /// Adds a document with `terms` to `partition`, and returns its id.
    pub fn add_document(&mut self, partition: u32, mut terms: Vec<String>) -> DocumentId {
        let document_id = self.documents.len() as DocumentId;
        terms.sort_unstable();
        for occurrences in terms.chunk_by(PartialEq::eq) {
            let Some(term) = occurrences.first() else { continue };
            let posting = Posting::new(document_id, occurrences.len());
            // The entry API would allocate a key even for a known term.
            if let Some(postings) = self.postings.get_mut(term.as_str()) {
                postings.push(posting);
            } else {
                self.postings.insert(term.as_str().into(), vec![posting]);
            }
        }
        self.documents.push(Document { partition, length: terms.len() as u32 });
        let stats = self.partition_stats.entry(partition).or_default();
        stats.document_count += 1;
        stats.total_length += terms.len() as u64;
        document_id
    }

    /// Returns the number of document ids assigned, including those of removed documents.
    pub fn count_document_ids(&self) -> usize {
        self.documents.len()
    }

    /// Excludes a document from all results and statistics. Its postings stay allocated.
    pub fn remove_document(&mut self, document_id: DocumentId) {
        let Some(document) = self.documents.get_mut(document_id as usize) else { return };
        if let Some(stats) = self.partition_stats.get_mut(&document.partition) {
            stats.document_count -= 1;
            stats.total_length -= u64::from(document.length);
        }
        document.partition = REMOVED_PARTITION;
    }

    /// Returns the id and score of each document in `mask` that contains any of `terms`, sorted by id.
    /// A term that no such document contains is matched as a prefix.
    pub fn score_documents(&self, terms: &[String], mask: &PartitionMask) -> Vec<(DocumentId, f32)> {
        let stats = self.sum_stats(mask);
        let average_length = stats.total_length as f32 / stats.document_count.max(1) as f32;
        let mut scores = vec![0.0; self.documents.len()];
        let mut matches = Vec::new();
        for term in terms {
            matches.clear();
            matches.extend(self.find_exact_matches(term, mask));
            if matches.is_empty() && term.chars().count() >= MIN_PREFIX_CHARS {
                matches = self.find_prefix_matches(term, mask);
            }
            let document_frequency = matches.len() as f32;
            let idf =
                (1.0 + (stats.document_count as f32 - document_frequency + 0.5) / (document_frequency + 0.5)).ln();
            for &TermMatch { document_id, term_frequency, document_length } in &matches {
                let length_norm = BM25_K1 * (1.0 - BM25_B + BM25_B * document_length / average_length);
                if let Some(score) = scores.get_mut(document_id as usize) {
                    *score += idf * term_frequency * (BM25_K1 + 1.0) / (term_frequency + length_norm);
                }
            }
        }
        (0..).zip(scores).filter(|(_, score)| *score > 0.0).collect()
    }

    /// Returns the ids of the documents in `mask` that contain exactly `term`.
    pub fn find_documents_with_term(&self, term: &str, mask: &PartitionMask) -> impl Iterator<Item = DocumentId> {
        self.find_exact_matches(term, mask).map(|term_match| term_match.document_id)
    }

    /// Returns true if the document contains exactly `term`.
    pub fn has_term(&self, document_id: DocumentId, term: &str) -> bool {
        let Some(postings) = self.postings.get(term) else { return false };
        postings.binary_search_by_key(&document_id, |posting| posting.get_document_id()).is_ok()
    }

    fn sum_stats(&self, mask: &PartitionMask) -> PartitionStats {
        let mut total = PartitionStats::default();
        for (_, stats) in self.partition_stats.iter().filter(|(partition, _)| mask.has_partition(**partition)) {
            total.document_count += stats.document_count;
            total.total_length += stats.total_length;
        }
        total
    }

    fn find_exact_matches(&self, term: &str, mask: &PartitionMask) -> impl Iterator<Item = TermMatch> {
        self.postings.get(term).into_iter().flatten().filter_map(|posting| {
            let document_id = posting.get_document_id();
            let document =
                self.documents.get(document_id as usize).filter(|document| mask.has_partition(document.partition))?;
            Some(TermMatch {
                document_id,
                term_frequency: posting.get_term_frequency() as f32,
                document_length: document.length as f32,
            })
        })
    }

    /// Returns one match for each document in `mask` that contains a longer term starting with `prefix`.
    fn find_prefix_matches(&self, prefix: &str, mask: &PartitionMask) -> Vec<TermMatch> {
        let following = self.postings.range::<str, _>((Bound::Excluded(prefix), Bound::Unbounded));
        let longer_terms = following.map(|(term, _)| term).take_while(|term| term.starts_with(prefix));
        let mut matches: Vec<_> = longer_terms.flat_map(|term| self.find_exact_matches(term, mask)).collect();
        matches.sort_by_key(|term_match| term_match.document_id);
        matches.dedup_by_key(|term_match| term_match.document_id);
        matches
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::terms;

    fn build_index(documents: &[(u32, &str)]) -> Index {
        let mut index = Index::default();
        for (partition, text) in documents {
            index.add_document(*partition, terms::tokenize_document(text));
        }
        index
    }

    fn rank_first_partition(index: &Index, query: &str) -> Vec<(DocumentId, f32)> {
        index.score_documents(&terms::tokenize_query(query), &PartitionMask(vec![true, false]))
    }

    #[test]
    fn scores_rare_terms_and_short_documents_higher() {
        let index = build_index(&[(0, "token cache"), (0, "token clock"), (0, "token clock and a lot of other words")]);
        let results = rank_first_partition(&index, "token clock");
        let [(_, common_term_score), (_, short_score), (_, long_score)] = results[..] else {
            panic!("expected 3 results, got {results:?}")
        };
        assert!(short_score > long_score);
        assert!(long_score > common_term_score);
    }

    #[test]
    fn excludes_masked_partitions_and_removed_documents_from_scores() {
        let baseline = build_index(&[(0, "authentication is slow"), (0, "slow tests")]);
        let mut index = build_index(&[(0, "authentication is slow"), (0, "slow tests"), (1, "slow auth"), (0, "slow")]);
        index.remove_document(3);
        for query in ["slow", "auth"] {
            let expected = rank_first_partition(&baseline, query);
            assert!(!expected.is_empty());
            assert_eq!(rank_first_partition(&index, query), expected, "{query}");
        }
    }
}
