//! Parses what a PMI-1 server says.

/// One line from the server: `name=value` fields in any order.
#[derive(Debug)]
pub struct Reply(pub String);

impl Reply {
    /// The value of the field called `name`.
    pub fn field(&self, name: &str) -> Option<&str> {
        let mut fields = self.0.split_whitespace().filter_map(|f| f.split_once('='));
        fields.find(|field| field.0 == name).map(|field| field.1)
    }

    /// Whether the server did what it was asked. Some replies have no code.
    pub fn succeeded(&self) -> bool {
        self.field("rc").is_none_or(|code| code == "0")
    }
}

/// The host of each of `size` ranks, from a `PMI_process_mapping` such as `(vector,(0,2,4))`: blocks
/// of first host, number of hosts and ranks on each, which repeat until every rank has a host.
pub fn process_mapping(text: &str, size: usize) -> Option<Vec<u32>> {
    let blocks = text.strip_prefix("(vector,(")?.strip_suffix("))")?;
    let mut pattern = Vec::new();
    for block in blocks.split("),(") {
        let numbers: Option<Vec<u32>> = block.split(',').map(|n| n.parse().ok()).collect();
        let [first, hosts, each @ (1..)] = numbers?[..] else {
            return None;
        };
        let ranks =
            (first..first.checked_add(hosts)?).flat_map(|host| (0..each).map(move |_| host));
        pattern.extend(ranks.take(size - pattern.len()));
    }
    (!pattern.is_empty()).then(|| pattern.into_iter().cycle().take(size).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_in_any_order() {
        let reply = Reply("rc=0 cmd=get_result  value=a=b\n".into());
        assert_eq!(reply.field("cmd"), Some("get_result"));
        assert_eq!(reply.field("value"), Some("a=b"));
        assert_eq!(reply.field("msg"), None);
        assert!(reply.succeeded());
        assert!(!Reply("cmd=get_result rc=-1".into()).succeeded());
    }

    #[test]
    fn a_process_mapping_repeats() {
        let hosts = process_mapping;
        assert_eq!(hosts("(vector,(0,1,1))", 3), Some(vec![0, 0, 0]));
        assert_eq!(hosts("(vector,(0,2,2))", 5), Some(vec![0, 0, 1, 1, 0]));
        assert_eq!(hosts("(vector,(0,1,1),(1,1,2))", 4), Some(vec![0, 1, 1, 0]));
        assert_eq!(hosts("(vector,(0,4000000000,9))", 2), Some(vec![0, 0]));
    }

    #[test]
    fn a_malformed_process_mapping_is_none() {
        for text in [
            "",
            "(vector,())",
            "(vector,(0,0,1))",
            "(vector,(0,9,0))",
            "(vector,(1,2))",
        ] {
            assert_eq!(process_mapping(text, 4), None, "{text}");
        }
    }
}
